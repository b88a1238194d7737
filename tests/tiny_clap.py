"""A CLAP checkpoint with random weights, small enough to convert in seconds."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import ClapConfig, ClapFeatureExtractor, ClapModel


def save_tiny_clap(folder, seed=0, truncation="fusion"):
    torch.manual_seed(seed)
    tokens = ["<s>", "<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    text = {"vocab_size": len(tokens), "hidden_size": 32, "intermediate_size": 64}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    audio = {"patch_embeds_hidden_size": 16, "hidden_size": 128, "enable_fusion": truncation == "fusion"}
    audio |= {"depths": [2, 1, 2, 2], "num_attention_heads": [1, 2, 2, 4]}
    model = ClapModel(ClapConfig(text_config=text, audio_config=audio, projection_dim=32))
    with torch.no_grad():
        # Far from the usual zeros and ones, so that a wrong bias or mask in the conversion shows.
        for name, weight in model.named_parameters():
            if "bias" in name:
                weight.normal_(0, 2 if "position" in name else 0.1)
            elif weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
        model.audio_model.audio_encoder.batch_norm.running_mean.fill_(-15)
        model.audio_model.audio_encoder.batch_norm.running_var.fill_(400)
    model.save_pretrained(folder)
    ClapFeatureExtractor(frequency_min=50, truncation=truncation).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
