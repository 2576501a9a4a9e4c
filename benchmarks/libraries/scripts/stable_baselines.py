import argparse

import gymnasium
from shared import save_reference
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=3e-4)
parser.add_argument("--net", type=int, nargs="+", default=[16])
args = parser.parse_args()
evaluation = EvalCallback(gymnasium.make("CartPole-v1"), eval_freq=128, n_eval_episodes=3, log_path=None)
model = PPO("MlpPolicy", "CartPole-v1", args.lr, n_steps=128, policy_kwargs={"net_arch": args.net}, verbose=1, seed=0)
model.learn(512, evaluation)
save_reference([evaluation.best_mean_reward], **vars(args))
