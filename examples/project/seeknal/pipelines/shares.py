# /// script
# dependencies = ["pandas"]
# ///
from seeknal.pipeline import transform


@transform()
def shares(ctx):
    spend = ctx.ref("transform.spend")
    return spend.assign(share=spend["spend"] / spend["spend"].sum())[["name", "share"]]
