from nova.scheduler import utils, weights


class WearWeigher(weights.BaseHostWeigher):
    minval, maxval = 10, 150

    def weight_multiplier(self, host_state):
        return utils.get_weight_multiplier(host_state, "wear_weight_multiplier", -2.0)

    def _weigh_object(self, host_state, weight_properties):
        return int(host_state.stats["wear"])
