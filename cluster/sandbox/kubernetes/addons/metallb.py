"""MetalLB's controller."""

from cluster.sandbox.kubernetes.addons.load_balancers import assign_addresses
from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.containers import Container
from cluster.sandbox.kubernetes.kinds import SECRET, Kind
from cluster.sandbox.kubernetes.view import View

_POOL = Kind("metallb.io/v1beta1", "IPAddressPool")
_WEBHOOKS = Kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
_WEBHOOK_DELAY_SECONDS = 1
# No pod listens here, so a webhook that would answer is switched off instead.
_NEVER_CALLED = {"matchConditions": [{"name": "simulated", "expression": "false"}]}


class MetallbController(Program):
    async def lead(self, container: Container, view: View) -> None:
        if secret := container.environment.get("METALLB_ML_SECRET_NAME"):
            await view.ensure(SECRET, SECRET.new(secret, container.namespace))
        hooks = view.named(_WEBHOOKS, "metallb-webhook-configuration")
        if hooks and self.has_run_for(_WEBHOOK_DELAY_SECONDS):
            answering = [each | _NEVER_CALLED for each in hooks["webhooks"]]
            await view.patch(_WEBHOOKS, hooks, {"webhooks": answering})
        specs = [pool["spec"] for pool in view.all(_POOL) if pool["spec"].get("autoAssign", True)]
        await assign_addresses(view, (each for spec in specs for each in spec["addresses"]))
