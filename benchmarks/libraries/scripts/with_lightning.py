import os
import time

import lightning
import torch
import typer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from shared import generate_dataset, save_reference


class Classifier(lightning.LightningModule):
    def __init__(self, lr, bias):
        super().__init__()
        self.lr, self.layer, self.scores = lr, torch.nn.Linear(8, 2, bias), []

    def training_step(self, batch, index):
        time.sleep(0.01)
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1]), prog_bar=True)

    def on_train_epoch_end(self):
        self.scores.append(self.trainer.callback_metrics["val_loss"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


def main(learning_rate: float = 0.01, bias: bool = True):
    data = torch.utils.data.TensorDataset(*map(torch.tensor, generate_dataset()))
    loader, model = torch.utils.data.DataLoader(data, 64), Classifier(learning_rate, bias)
    loggers = [
        CSVLogger(os.environ["TRIAL_DIRECTORY"], "csv"),
        TensorBoardLogger(os.environ["TRIAL_DIRECTORY"], "board"),
    ]
    lightning.Trainer(max_epochs=4, logger=loggers, callbacks=[TQDMProgressBar()]).fit(model, loader, loader)
    save_reference(model.scores, learning_rate=learning_rate, bias=bias)


typer.run(main)
