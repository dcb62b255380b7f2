"""Trains a small network with PyTorch's DistributedDataParallel, and survives preemption.

On TERM, the ranks agree to stop after the same step, and the first one saves a checkpoint. When the
gang runs again it goes on from there, and ends with the weights of a run that nobody disturbed.
"""

import argparse
import hashlib
import os
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

BATCH = 256
FEATURES = 32
# A node can be lost with no notice at all.
STEPS_BETWEEN_CHECKPOINTS = 500


def batch(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """It depends only on the step and the rank, so a resumed run sees the same data."""
    inputs = torch.randn(
        BATCH, FEATURES, generator=torch.Generator().manual_seed(step << 10 | rank)
    )
    return inputs, torch.sin(inputs[:, :1]) + inputs[:, 1:2] * inputs[:, 2:3]


def save(state: dict[str, object], path: Path) -> None:
    """A checkpoint that is cut short must not replace the last whole one."""
    draft = path.with_suffix(f".{os.environ.get('RYARN_CONTAINER_ID', 'draft')}")
    with open(draft, "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rate", type=float, default=os.environ.get("RYARN_ITEM", "0.01"))
    parser.add_argument("--checkpoint", type=Path, help="a file that every node can reach")
    args = parser.parse_args()
    notice = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: notice.set())

    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", Path(".alone").absolute().as_uri(), rank=0, world_size=1)
    rank = dist.get_rank()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Linear(FEATURES, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    )
    optimizer = torch.optim.SGD(network.parameters(), lr=args.rate, momentum=0.9)
    step = 0
    if args.checkpoint and args.checkpoint.exists():
        state = torch.load(args.checkpoint)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
    # Otherwise DDP rearranges its buckets after its first step, which changes how sums are rounded.
    model = DistributedDataParallel(network, find_unused_parameters=True)

    first_step = step
    while step < args.steps:
        inputs, targets = batch(step, rank)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        step += 1
        if rank == 0 and step == first_step + 1:
            print(f"training from step {first_step}", file=sys.stderr, flush=True)
        must_stop = torch.tensor(int(notice.is_set()))
        dist.all_reduce(must_stop)
        if args.checkpoint and rank == 0 and (must_stop or step % STEPS_BETWEEN_CHECKPOINTS == 0):
            state = {
                "network": network.state_dict(),
                "optimizer": optimizer.state_dict(),
                "step": step,
            }
            save(state, args.checkpoint)
        if must_stop:
            dist.barrier()
            return 128 + signal.SIGTERM

    torch.save(network.state_dict(), "model.pt")
    if rank == 0:
        inputs, targets = batch(args.steps, 0)
        loss = torch.nn.functional.mse_loss(network(inputs), targets).item()
        weights = repr([it.tolist() for it in network.parameters()]).encode()
        print(f"loss {loss:.4f} weights {hashlib.sha256(weights).hexdigest()[:16]}")
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    status = main()
    # Gloo's threads can outlive the process group, and abort an interpreter that is shutting down.
    sys.stdout.flush()
    os._exit(status)
