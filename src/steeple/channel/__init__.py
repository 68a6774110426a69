"""Pushing arrays from many processes to one, and versioned weights back. Knows nothing of agents."""

from steeple.channel.broker import Broker
from steeple.channel.gateway import Gateway
from steeple.channel.hub import Hub, Joined, Left, Message, Ticket
from steeple.channel.sender import Sender, Slot
from steeple.errors import ChannelError

__all__ = ["Broker", "ChannelError", "Gateway", "Hub", "Joined", "Left", "Message", "Sender", "Slot", "Ticket"]
