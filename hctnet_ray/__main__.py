from hctnet_ray.cli.main import main

main()
