from barnacle.cli import main

main()
