- id: leaklint
  name: leaklint
  description: Find memory leaks in PyTorch code. Runs none of it, and needs no torch.
  entry: leaklint --force-exclude
  language: python
  types_or: [python, pyi, jupyter]
  require_serial: true

- id: leaklint-confirm
  name: leaklint --confirm
  description: Find memory leaks, and measure them by running the code in the project's .venv.
  entry: leaklint --force-exclude --confirm
  language: python
  types_or: [python, pyi, jupyter]
  require_serial: true
  stages: [manual]
  verbose: true
