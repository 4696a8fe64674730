"""Sum a tensor over all ranks."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print(f"summed over {int(total)} ranks")
dist.destroy_process_group()
