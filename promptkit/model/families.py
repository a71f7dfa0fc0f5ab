"""What is known of particular families of models, and that neither their templates nor their files show."""

END_TOKENS = frozenset(
    (
        "</s> <eos> <EOT> [EOS] [EOT] [e~[ <end_of_turn> <end_of_utterance> <turn|> <|tool_response> <|call|> "
        "<|calls|> <|end|> <|end_of_text|> <|endoftext|> <|eom_id|> <|eot|> <|eot_id|> <|flush|> <|im_end|> "
        "<|return|> <|END_OF_TURN_TOKEN|> <｜end▁of▁sentence｜>"
    ).split()
)
"""Spellings that end a generation in the vocabularies that make control tokens of them."""

BLOCK_ENDS = {"<|end|>": frozenset({"<|return|>", "<|flush|>"})}
"""An end token, and those beside which it only closes one of the several blocks of a turn."""

REASONING_PAIRS = (
    ("<think>", "</think>"),
    ("<|channel>thought", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("◁think▷", "◁/think▷"),
)
"""Markers of reasoning, for templates that mention them and never write them."""
