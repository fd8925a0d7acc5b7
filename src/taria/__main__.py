from taria.cli import main

main()
