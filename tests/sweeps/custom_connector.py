"""A connector written in Python, for a supplier that answers in plain text."""

from decimal import Decimal

from ingestion.sweeps.connectors.auth import BasicAuth
from ingestion.sweeps.connectors.base import Connector, Feed, Observation, Page
from ingestion.sweeps.fetching.messages import Call


class PriceList(Feed):
    def pages(self, walk, position):
        reply = walk.fetch(Call("/prices.txt"), lambda reply: reply)
        lines = (line.split() for line in reply.body.decode().splitlines())
        yield Page({}, reply, [Observation(sku, price=Decimal(price), currency="EUR") for sku, price in lines])

    def rank(self, position):
        return 0


class Wholesaler(Connector):
    @classmethod
    def configure(cls, platform, settings):
        return cls(feeds={"catalog": PriceList()}, auth=BasicAuth())
