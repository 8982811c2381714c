from bayes_cozinb.cli import main

main()
