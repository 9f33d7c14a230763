from prodromal.cli.app import main

main()
