"""python whip_sender.py URL TOKEN CODEC: publishes audio and video, and prints the session's location.

With `offer` for the URL it only prints its offer.
"""

import asyncio
import sys

import aiohttp
from aiortc import (
    AudioStreamTrack,
    RTCConfiguration,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
    VideoStreamTrack,
)


async def main(url, token, codec):
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    peer.addTransceiver(AudioStreamTrack(), "sendonly")
    codecs = [
        each for each in RTCRtpSender.getCapabilities("video").codecs if each.mimeType.lower() == f"video/{codec}"
    ]
    peer.addTransceiver(VideoStreamTrack(), "sendonly").setCodecPreferences(codecs)
    await peer.setLocalDescription(await peer.createOffer())
    if url == "offer":
        print(peer.localDescription.sdp, end="")
        return await peer.close()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/sdp"}
    async with (
        aiohttp.ClientSession() as client,
        client.post(url, data=peer.localDescription.sdp, headers=headers) as reply,
    ):
        await peer.setRemoteDescription(RTCSessionDescription(await reply.text(), "answer"))
        print(reply.headers["Location"], flush=True)
    await asyncio.sleep(300)


asyncio.run(main(*sys.argv[1:]))
