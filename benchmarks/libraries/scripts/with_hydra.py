import logging

import hydra
from omegaconf import OmegaConf
from shared import generate_dataset, save_reference
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    (x, y), scores = generate_dataset(), []
    model = SGDClassifier("log_loss", alpha=config.model.weight_decay, random_state=0)
    for epoch in range(4):
        model.partial_fit(x[:192], y[:192], classes=[0, 1])
        scores.append(log_loss(y[192:], model.predict_proba(x[192:])))
        logging.info(f"[train] epoch {epoch} loss: {log_loss(y[:192], model.predict_proba(x[:192]))}")
        logging.info(f"[val] epoch {epoch} loss: {scores[-1]}")
    params = OmegaConf.to_container(config, resolve=True)
    save_reference(
        scores, **{"model.weight_decay": config.model.weight_decay, "tag": config.tag, "extra": params["extra"]}
    )


main()
