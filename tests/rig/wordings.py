"""Questions as people might ask them, model-written, which the phrasebook and its limits were not tuned on.

Each should come to a preset, to its negation, to its `own` words, or to a refusal.
"""

_TABLE = """
Is anybody in the car park? | person
Someone on the patio? | person
Are there persons present? | person
Did anyone turn up at the shop? | person
Notify me when somebody comes in | person
Is the waiting room empty? | not person
Is nobody behind the counter? | not person
Has a vehicle entered the yard? | vehicle
Can you see any vehicles? | vehicle
Is there no vehicle in the bay? | not vehicle
Is a car waiting at the gate? | car
Has an animal wandered in? | animal
Any sign of wildlife? | animal
Is the shed on fire? | fire
Do you notice any smoke? | fire
Is something ablaze? | fire
Has dad had a fall? | person_down
Is somebody down on the ground? | person_down
Did a worker collapse? | person_down
Is there a fight happening? | fight
Are people brawling? | fight
Has a box been delivered? | parcel
Did the postie leave anything? | parcel
Is my parcel on the doorstep? | parcel
Has somebody left the back door open? | door_open
Is the garage shut? | not door_open
Is someone not wearing their hard hat? | no_helmet
Is there a worker with no helmet? | no_helmet
Ist jemand im Haus? | person
Ist hier niemand? | not person
Liegt jemand am Boden? | person_down
Gibt es einen Brand? | fire
Ist das Garagentor offen? | door_open
¿Hay gente? | person
¿Hay un perro o un gato? | refused
¿Se ha caído una persona? | person_down
¿Han dejado un paquete? | parcel
Est-ce que ça brûle ? | fire
La porte est-elle fermée ? | not door_open
Qualcuno è caduto? | person_down
Is there an orange van? | own
Is a woman holding a baby? | own
Is the tap running? | own
Is a dog on the bed? | own
Is there a wheelbarrow? | own
Who just left? | refused
Is it the owner? | refused
Is a lorry speeding? | refused
Ist das Licht im Keller rot? | refused
Is anybody shouting? | refused
"""
WORDINGS = dict(line.split(" | ") for line in _TABLE.strip().splitlines())
