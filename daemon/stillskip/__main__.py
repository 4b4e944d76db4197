from stillskip.cli import main

main()
