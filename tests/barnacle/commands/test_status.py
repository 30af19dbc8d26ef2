from barnacle.training import run_folder


def test_the_time_left_passes_over_a_wait_in_the_queue(barnacle, tmp_path, monkeypatch):
    for step, seconds in ((20, 0), (40, 10), (60, 20), (80, 90_000), (100, 90_010)):
        monkeypatch.setattr(run_folder.time, "time", lambda seconds=seconds: seconds)
        run_folder.append_metrics(tmp_path, "training", step, 7550, {"loss": 1.0, "tokens_per_second": 1.0})
    assert " 1:02:05 " in barnacle("status", tmp_path).out
    run_folder.finish(tmp_path, {})
    assert "1:02:05" not in barnacle("status", tmp_path).out
