from opspec.cli import main

main()
