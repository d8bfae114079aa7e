"""After stage 3: a finished mixture learns its cut mechanisms again from a new domain's unlabelled rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cgu_domainbed.adaptation.fitting import Adaptation, Anchored, fit_adaptation
from cgu_domainbed.adaptation.link import leak_in_training, links_in_training
from cgu_domainbed.adaptation.updates import ClassUpdate, QuantityUpdate
from cgu_domainbed.errors import InputError
from cgu_domainbed.methods.formats import DESCRIPTION_KEY, read_description
from cgu_domainbed.methods.mixture import MixtureLearner
from cgu_domainbed.rows import Rows

MOST_LINK_ROWS = 20_000


class AdaptiveLearner(MixtureLearner):
    cuts: Tensor
    """(heads, latents): what each head must not predict from."""

    def cut_from_all(self) -> Tensor:
        """The latents that no head predicts from. Only those can be weighed against the mixture."""
        return self.cuts.all(0) & self.transform.any(0)

    @torch.no_grad()
    def adaptation_to(self, batches: Iterable[Tensor], class_frequencies: bool = False) -> Adaptation:
        if not self.is_finished:
            raise InputError("This checkpoint is from before the last step, so it has no heads to adapt.")
        if class_frequencies and self.settings.class_balanced:
            raise InputError(
                "This model has class_balanced set, so it treats all classes as equally frequent. "
                "Adapt it without learning the class frequencies."
            )
        parts = []
        for x in batches:
            encoded = self.encoded(x := self.shaped(x))
            stable = self.mixture(*encoded, self.thumbnails(x), self.weights_need_uncertainty, update=None)
            parts.append((encoded[0].cpu(), stable.parameters.cpu()))
        z, parameters = (torch.cat(part).double().numpy() for part in zip(*parts, strict=True))
        links = self.findings.get("links", {})
        dependence, leak = links.get("dependence"), links.get("leak", 0.0)
        rows = Anchored(z, parameters, self.likelihood.discrete, *self._roles(), dependence, leak)
        trained = (
            self.likelihood.marginal(self.totals[None]).exp().cpu().numpy() if class_frequencies else None
        )
        return fit_adaptation(rows, trained)

    def use(self, adaptation: Adaptation | None) -> None:
        super().use(adaptation)
        self.update = adaptation.update.to(self.device) if adaptation and adaptation.update else None

    def record_links(self, rows: Rows, levels: Tensor | None) -> None:
        """Keep what training shows of the shortcuts' mechanisms. `levels` are those of the cut."""
        is_cut, is_stable = self._roles()
        if not is_cut.any():
            return
        few = slice(MOST_LINK_ROWS)
        z, y = self.aligned(rows.mean[few]).double().numpy(), rows.y[few].double().numpy()
        domain, n_domains = rows.domain[few].numpy(), self.problem.n_domains
        links = links_in_training(z[:, is_cut], y, z[:, is_stable], domain, n_domains)
        if levels is not None and self.findings["offset"]:
            links["leak"] = leak_in_training(z[:, is_cut], y, levels[few].numpy())
        self.findings["links"] = {"latents": is_cut.nonzero()[0].tolist(), **links}

    def _roles(self) -> tuple[Any, Any]:
        """Which latents are shortcuts, and which they may follow. None, if the others recover them."""
        is_cut = self.cut_from_all()
        is_stable = self.transform.any(0) & ~is_cut & (not self.findings["offset"])
        return is_cut.cpu().numpy(), is_stable.cpu().numpy()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Only an adapted model has these tensors, and their shapes depend on what was cut.
        start = f"{prefix}update."
        tensors = {
            name.removeprefix(start): value for name, value in state_dict.items() if name.startswith(start)
        }
        kind = ClassUpdate if self.likelihood.discrete else QuantityUpdate
        self.update = kind(tensors).to(self.device) if tensors else None
        super()._load_from_state_dict(state_dict, prefix, *args)
        if prefix + DESCRIPTION_KEY in state_dict:
            # The saved model decides, whatever the hparams ask for.
            saved = read_description(state_dict[prefix + DESCRIPTION_KEY])["settings"]
            self.settings = replace(self.settings, class_balanced=saved["class_balanced"])
