"""Generate greedily with distilgpt2, plain and with its forward compiled, and compare the tokens.

Needs `transformers`, and downloads the model (350 MB) on the first run.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tracer

MODEL = "distilbert/distilgpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to predict the future is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--backend", default="inductor")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    prompt = tokenizer(options.prompt, return_tensors="pt")

    def generate() -> torch.Tensor:
        return model.generate(
            **prompt, max_new_tokens=options.tokens, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )[0]

    plain = generate()
    print(f"plain:    {tokenizer.decode(plain)!r}", flush=True)
    model.forward = tracer.compile(model.forward, backend=options.backend, fullgraph=True)
    compiled = generate()
    print(f"compiled: {tokenizer.decode(compiled)!r}")
    if not torch.equal(plain, compiled):
        raise SystemExit("The tokens differ.")
    print("The tokens are the same.")


if __name__ == "__main__":
    main()
