"""An independent statement of reuse, made of transformers' own tower.

Every patch goes through every layer. Hooks then put back the earlier keys and values of the patches that were
not chosen, and the earlier rows of their cells. It shares no code with stillskip's tower.
"""

import torch
from stillskip.bench.baseline import reference_rows
from transformers.vision_utils import get_vision_window_index


def _cell_of_each_patch(model, family, rows, columns):
    """In the order in which the model holds its patches. Register tokens get -1."""
    cells = torch.arange(rows * columns)
    if not family.name.startswith("qwen"):
        raster = (
            cells.view(rows, columns).repeat_interleave(family.merge, 0).repeat_interleave(family.merge, 1).flatten()
        )
        registers = model.config.vision_config.num_summary_tokens if family.name == "nemotron" else 0
        return torch.cat([torch.full((registers,), -1), raster])
    if family.name == "qwen2.5-vl":
        cells, _ = get_vision_window_index(torch.tensor([[1, 2 * rows, 2 * columns]]), 2, 112, 14)
    return cells.repeat_interleave(4)


@torch.no_grad()
def reused_rows(model, family, steps, choices):
    """The rows after encoding `steps[0]` whole and then only `choices[n]` of `steps[n + 1]`."""
    rows, columns = (side // family.cell for side in steps.shape[2:4])
    owner, kept, stale = _cell_of_each_patch(model, family, rows, columns), {}, None

    def hook(module, inputs, output):
        flat = output.view(-1, output.shape[-1])
        if stale is not None:
            flat[stale] = kept[module][stale]
        kept[module] = flat.clone()

    names = ("k_proj", "v_proj", "attn.qkv")
    hooks = [
        m.register_forward_hook(hook) for name, m in model.named_modules() if "vis" in name and name.endswith(names)
    ]
    result = reference_rows(model, family, steps[:1])[0]
    for pixels, chosen in zip(steps[1:], choices, strict=True):
        stale = ~torch.isin(owner, torch.tensor([-1, *chosen]))
        result[chosen] = reference_rows(model, family, pixels[None])[0][chosen]
    for each in hooks:
        each.remove()
    return result


@torch.no_grad()
def rows_by_patch(model, family, steps, choices):
    """SmolVLM's, where `choices[n]` is bool `[cells, patches in a cell]`. Others keep their last output too."""
    side, merge, kept, stale = steps.shape[2] // family.cell, family.merge, {}, None

    def hook(module, inputs, output):
        if stale is not None:
            output[0, stale] = kept[module][stale]
        kept[module] = output[0].clone()

    names = ("k_proj", "v_proj", "post_layernorm")
    hooks = [
        m.register_forward_hook(hook) for name, m in model.named_modules() if "vis" in name and name.endswith(names)
    ]
    result = reference_rows(model, family, steps[:1])[0]
    for pixels, chosen in zip(steps[1:], choices, strict=True):
        stale = ~torch.from_numpy(chosen).view(side, side, merge, merge).transpose(1, 2).flatten()
        result = reference_rows(model, family, pixels[None])[0]
    for each in hooks:
        each.remove()
    return result
