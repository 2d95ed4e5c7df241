from cluster.program import main

main()
