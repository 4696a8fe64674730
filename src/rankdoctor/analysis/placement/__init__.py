"""Where ranks are placed: on hosts, CPUs and GPUs."""
