from rayca.cli.app import main

main()
