import wandb
from shared import generate_dataset, save_reference
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

with wandb.init(config={"alpha": 1.0, "average": False}) as run:
    x, y = generate_dataset()
    model = SGDClassifier("log_loss", alpha=wandb.config.alpha, average=wandb.config["average"], random_state=0)
    for epoch in range(4):
        model.partial_fit(x[:192], y[:192], classes=[0, 1])
        wandb.log({"epoch": epoch, "val/loss": log_loss(y[192:], model.predict_proba(x[192:]))})
    save_reference([run.summary["val/loss"]], alpha=model.alpha, average=model.average)
