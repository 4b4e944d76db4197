"""1080p with and without NVDEC, while the tower is busy with every frame that is sampled."""

from stillskip.bench import scenes
from stillskip.bench.player import Player
from stillskip.config import Camera, Settings
from stillskip.pipeline.ingest.nvdec import nvdec_problem
from stillskip.pipeline.messages.device import Load

from gpu_stages import DEVICE, REHEARSAL, emit, model, scratch

STREAMS, DRAWN_S, LOOPS = (1, 0.5, 2) if REHEARSAL else (32, 2.5, 20)

if __name__ == "__main__":
    folder = scratch()
    drawn = scenes.write_video(folder / "drawn.mp4", scenes.garden(DRAWN_S, (1920, 1080), 0), 25, 4 * 10**6)
    video = scenes.looped(drawn, folder / "hd.mp4", LOOPS)
    emit(nvdec_problem=nvdec_problem(0))
    with Player(Settings(), Load(model("smolvlm"), device=DEVICE, pack_files=True)) as player:
        for wanted in (True, False):
            result = player.play(Camera(name="hd", source=str(video), reuse=False, nvdec=wanted), STREAMS, keep=False)
            emit(
                nvdec=wanted,
                streams=STREAMS,
                real_time_cameras=round(result.rate / 2, 1),
                cpu_ms_per_step={role: round(1000 * spent / result.frames, 2) for role, spent in result.cpu_s.items()},
                device_ms_per_step=round(1000 * result.device_s / result.frames, 3),
            )
