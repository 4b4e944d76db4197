"""Everyday questions about the shared clips. Times are model-labelled from contact sheets, and good to 2 s."""

ALL = [[0, 200]]
VISITS = [[6, 19], [23, 44], [51, 69], [75, 86], [93, 119], [124, 136]]
CLIPS = ["room", "car-park", "bottles", "handheld", "wind", "shake", "zoom", "rain", "fall", "fire", "junction"]

# Per kind of thing: its questions, then by clip its events, and the times at which either answer will do.
KINDS = [
    (
        ["Is there a person in this image?", "Is anyone there?", "Do you see somebody?", "Is a person in the scene?"],
        {"room": VISITS, "handheld": ALL, "shake": ALL, "fall": ALL, "zoom": [[7, 32]], "wind": [[12, 21], [29, 36]]},
        {"bottles": ALL, "junction": ALL, "wind": [[12, 21]]},
    ),
    (
        ["Is there a vehicle in this image?", "Can you see a car?"],
        {"car-park": [[5, 8], [15, 18], [26, 27]], "junction": ALL, "wind": [[32, 33], [40, 41], [53, 56]]},
        {"rain": ALL, "wind": [[8, 9], [14, 16], [26, 28]]},
    ),
    (["Is there a bus?"], {"junction": ALL, "wind": [[26, 28]]}, {"wind": [[8, 9], [55, 56]]}),
    (["Is there smoke or fire?", "Is anything burning?", "Do you see flames?"], {"fire": [[15, 30]]}, {"fire": ALL}),
    (
        ["Is someone lying on the floor?", "Is there a person lying on the ground?", "Has anyone collapsed?"],
        {"fall": [[6.9, 12]]},
        {},
    ),
    (["Is there a bottle on the table?"], {"bottles": ALL}, {"fall": ALL}),
    (["Are people playing a sport?"], {"shake": ALL}, {"handheld": ALL}),
    (["Is there a dog?", "Is somebody holding a knife?", "Is there snow on the ground?", "Is there a boat?"], {}, {}),
    (["Are people fighting?", "Is there a parcel by the door?", "Is someone climbing a ladder?"], {}, {}),
]
QUESTIONS = [question for questions, _, _ in KINDS for question in questions]


def times(clip):
    """Its events and its unsure times, each by question."""
    return [{each: kind[side][clip] for kind in KINDS if clip in kind[side] for each in kind[0]} for side in (1, 2)]
