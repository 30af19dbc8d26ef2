from support import python


def test_a_second_sigterm_may_come_at_any_point_of_the_first_ones_handler():
    code = """
import signal, sys
from launch.task import watch_for_termination
terminated = watch_for_termination()
print(terminated())
sys.setprofile(lambda *_: signal.raise_signal(signal.SIGTERM))
signal.raise_signal(signal.SIGTERM)
sys.setprofile(None)
print(terminated())
"""
    assert python("-c", code, timeout=60).stdout.split() == ["False", "True"]
