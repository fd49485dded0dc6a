from koordlet.cli.main import main

main()
