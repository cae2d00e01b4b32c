"""Fine-tunes distilgpt2 on one sentence until it is stopped. It knows nothing of gpudash."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"

model = AutoModelForCausalLM.from_pretrained(NAME).cuda().train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
tokens = AutoTokenizer.from_pretrained(NAME)("All work and no play. " * 20, return_tensors="pt").input_ids
batch = tokens.repeat(4, 1).cuda()
while True:
    model(batch, labels=batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
