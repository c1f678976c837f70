from oslo_config import cfg

from schedsvc.plugin import Driver, Filter, Rejection, Weigher


class CoolFilter(Filter):
    options = (cfg.IntOpt("max_celsius", default=40),)

    def check(self, pool, request):
        found, most = pool.capabilities["celsius"], self.settings["max_celsius"]
        return Rejection("too_hot", "celsius", most, found) if found > most else None


class PowerWeigher(Weigher):
    def weigh(self, pool, request):
        return -pool.capabilities["watts"]


class AlphabetScheduler(Driver):
    topics = ("compute",)

    def choose(self, hosts, request):
        return min(hosts, key=lambda host: host.name)
