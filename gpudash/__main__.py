from gpudash.cli.main import main

main()
