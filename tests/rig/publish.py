"""python publish.py FILE URL [once] [audio-after=SECONDS]: a camera, made of a file."""

import itertools
import sys
import time

import av

path, url, *flags = sys.argv[1:]
options = dict(flag.partition("=")[::2] for flag in flags)
with av.open(path) as source, av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as out:
    streams = {stream: out.add_stream_from_template(stream) for stream in source.streams}
    packets = [(p.stream, bytes(p), p.pts, p.dts, p.is_keyframe) for p in source.demux() if p.dts is not None]
    length = source.duration / av.time_base
    out.start_encoding()
    print("publishing", flush=True)
    started = time.monotonic()
    for lap in [0] if "once" in options else itertools.count():
        for stream, data, pts, dts, key in packets:
            at = lap * length + float(dts * stream.time_base)
            if stream.type == "video" and at > float(options.get("audio-after", "inf")):
                continue
            time.sleep(max(0, started + at - time.monotonic()))
            packet, shift = av.Packet(data), round(lap * length / stream.time_base)
            packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, key
            packet.time_base, packet.stream = stream.time_base, streams[stream]
            out.mux(packet)
