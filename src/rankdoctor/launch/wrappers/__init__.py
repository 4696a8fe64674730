"""Commands such as `env`, `sudo` and `conda run`, which start one program."""
