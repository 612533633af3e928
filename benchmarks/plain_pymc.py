"""The default posterior beside a long plain pm.sample run of to_pymc(), on the Cambridge data in $BAYESGMM_SHARED."""

import arviz_stats as az
import jobs
import numpy as np
import pymc as pm
import xarray as xr


def by_mean(posterior):
    """Shares and curves, with each draw's classes in order of their mean."""
    order = np.argsort(posterior["trajectory"].mean("time").to_numpy(), axis=2)
    return xr.Dataset(
        {
            name: posterior[name].copy(data=np.take_along_axis(posterior[name].to_numpy(), index, axis=2))
            for name, index in {"share": order, "trajectory": order[..., None]}.items()
        }
    )


model = jobs.model()
plain = pm.sample(
    5000,
    model=model.to_pymc(),
    nuts_sampler="numpyro",
    chains=4,
    random_seed=1,
    progressbar=False,
    target_accept=0.9,
)
ours, theirs = (
    az.summary(by_mean(each["posterior"]), round_to="none") for each in (model.fit(1).idata, plain)
)
for moment in ("mean", "sd"):
    z = (ours[moment] - theirs[moment]) / np.hypot(ours[f"mcse_{moment}"], theirs[f"mcse_{moment}"])
    print(
        f"{moment}: {len(z)} quantities differ by {z.abs().max():.2f} Monte Carlo errors at most, {z.std():.2f} typically"
    )
print(f"Plain run: R-hat <= {theirs['r_hat'].max():.3f}, bulk ESS >= {theirs['ess_bulk'].min():.0f}")
