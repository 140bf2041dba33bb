"""Made-up results from a large fleet of phones, for timing `modelcut defaults`."""

import random
from pathlib import Path

GPUS = ["Adreno 740", "Adreno 830", "Mali-G715", "Mali-G68", "Xclipse 940", "PowerVR DXT-48-1536"]
# Each with its time as a multiple of the device's own pace, and its peak memory.
VARIANTS = [("xnnpack", "fp16", 2.0, 460), ("xnnpack", "int8", 1.0, 400), ("vulkan", "fp16", 1.0, 520)]
LENGTHS = [16, 64, 256]


def write(path: Path, devices: int) -> int:
    """Returns the number of rows. One run in 200 crashes."""
    chance = random.Random(1)
    rows = []
    for device in range(devices):
        gpu, pace, gpu_pace = chance.choice(GPUS), chance.uniform(0.1, 0.6), chance.uniform(0.3, 3)
        for backend, precision, cost, peak in VARIANTS:
            for length in LENGTHS:
                time = pace * cost * length * (gpu_pace if backend == "vulkan" else 1) * chance.uniform(0.9, 1.1)
                status = "crashed" if chance.random() < 0.005 else "ok"
                rows.append(f"minilm,{backend},{precision},Phone {device},{gpu},{length},{time:.2f},{peak},{status}")
    header = "model,backend,precision,device,gpu,length,median_ms,peak_mb,status"
    path.write_text("\n".join([header, *rows]) + "\n")
    return len(rows)
