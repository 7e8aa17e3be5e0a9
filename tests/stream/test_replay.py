import json

from reelcap.stream import clients
from reelcap.stream.reading import bounds, read


def sent(deployment):
    consumer = clients.consumer(deployment.kafka)
    records = list(read(consumer, *bounds(consumer, deployment.kafka.input_topic)))
    consumer.close()
    return records


def test_each_letter_is_resent_once_whatever_the_filter_unless_deleted(deploy, tmp_path):
    deployment = deploy(real=True)
    absent = {"uri": str(tmp_path / "absent.mp4")}
    events = {
        "forbidden": {"uri": "/outside.mp4"},
        "absent": absent,
        "deleted": absent,
        "deleted just now": absent,
        "huge": absent | {"metadata": "m" * 800_000},
    }
    for name, fields in events.items():
        deployment.send({"clip_id": name, **fields}, partition=0, headers=[("b3", b"trace")])
    replica = deployment.start()
    deployment.wait_for(5)
    deployment.send(None, key=b"deleted")
    deployment.wait_for(7)
    replica.end()
    deployment.send(None, key=b"deleted just now")
    originals = {record.value for record in sent(deployment)}

    def replay(*options):
        before = sent(deployment)
        done = deployment.run("replay", *options)
        assert done.returncode == 0, done.stderr
        new = [record for record in sent(deployment) if record not in before]
        assert all(r.value in originals and r.headers == [("b3", b"trace")] for r in new)
        assert done.stdout.startswith(f"{len(new)} resent")
        return sorted(json.loads(record.value)["clip_id"] for record in new)

    assert replay("--code", "source_not_found") == ["absent", "huge"]
    assert replay() == ["forbidden"]
    assert replay() == []


def test_a_replay_stops_at_the_end_that_it_saw_while_letters_come_round_again(deploy):
    deployment = deploy()
    deployment.send(*[b"never valid"] * 1200)
    deployment.start_rigged("scripted")
    deployment.wait_for(1200)
    assert deployment.run("replay").stdout.startswith("1200 resent")
    deployment.wait_for(2400)


def test_a_letter_goes_back_to_its_partition_however_its_producer_chose_that(deploy):
    deployment = deploy(partitions=4)
    for number in range(12):
        deployment.send(b"never valid", key=b"key-%d" % number, partition=number % 4)
    originals = [(record.key, record.partition) for record in sent(deployment)]
    replica = deployment.start_rigged("scripted")
    deployment.wait_for(12)
    replica.end()
    assert deployment.run("replay").stdout.startswith("12 resent")
    assert sorted((r.key, r.partition) for r in sent(deployment)) == sorted(2 * originals)
