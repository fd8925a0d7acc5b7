"""Mimi, Kyutai's neural audio codec: 24 kHz audio at 1.1 kbit/s.

    taria export models/mimi.py --target cpu
    python models/mimi.py compress in.wav out.mimi
    python models/mimi.py decompress out.mimi back.wav

The weights are fetched from https://huggingface.co/kyutai/mimi. They are Kyutai's, under the
CC-BY 4.0 licence, and an exported module contains them. docs/real-models.md has the rest.
"""

CODEBOOKS = 8  # From 1 to 32. Each adds 137.5 bits a second.
CHECKPOINT = None  # Or a folder with config.json and model.safetensors.

if __name__ == "__main__":
    from mimi_codec import command

    raise SystemExit(command.main(CHECKPOINT, CODEBOOKS))
else:
    from mimi_codec import checkpoint, module

    globals().update(module.entry_points(checkpoint.load(CHECKPOINT, codebooks=CODEBOOKS)))
