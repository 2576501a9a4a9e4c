command: torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 two_ranks.py {args}
env: {GLOO_SOCKET_IFNAME: lo}
metric: val_loss
goal: minimize
epochs: 6
space:
  lr: {min: 1e-3, max: 0.3, scale: log}
  nesterov: {values: [true, false], start: false}
search: {method: random}
