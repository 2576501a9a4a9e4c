command: python hugging_face.py {args} --output_dir {directory} --num_train_epochs 2 --eval_strategy steps --eval_steps 2
metric: eval_loss
goal: minimize
epochs: 2
space:
  learning_rate: {min: 1e-4, max: 0.01, scale: log}
  sizes: {values: [[8, 16], [16, 8]], start: [16, 8]}
  freeze: {values: [true, false], start: false}
search: {method: random}
