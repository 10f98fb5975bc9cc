from boundedbayes.cli import main

main()
