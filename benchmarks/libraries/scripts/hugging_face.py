from dataclasses import dataclass, field

import torch
from shared import save_reference
from transformers import BertConfig, BertForSequenceClassification, HfArgumentParser, Trainer, TrainingArguments


@dataclass
class ModelArguments:
    sizes: list[int] = field(default_factory=lambda: [16, 16])
    freeze: bool = True


model_args, training_args = HfArgumentParser((ModelArguments, TrainingArguments)).parse_args_into_dataclasses()
torch.manual_seed(0)
config = BertConfig(
    vocab_size=30,
    hidden_size=model_args.sizes[0],
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=model_args.sizes[1],
)
model = BertForSequenceClassification(config)
model.bert.embeddings.requires_grad_(not model_args.freeze)
data = [{"input_ids": ids, "labels": int(ids[0] > 14)} for ids in torch.randint(30, (96, 6))]
trainer = Trainer(model, training_args, train_dataset=data[:64], eval_dataset=data[64:])
trainer.train()
scores = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
save_reference(scores, learning_rate=training_args.learning_rate, sizes=model_args.sizes, freeze=model_args.freeze)
