"""An agent that works until no task is ready. Run it with CREWBUS_TOKEN set to one from `crewbus token issue NAME`."""

import asyncio

import crewbus


async def main() -> None:
    async with crewbus.connect() as bus:  # Registers, and sends heartbeats until the block ends.
        while True:
            try:
                # The claim and the lease are renewed in the background. If either is lost, the block is interrupted.
                async with bus.claim(wait=1) as task, bus.lease("port:8080", wait=60):
                    await task.progress("Serving on port 8080")
                    await asyncio.sleep(0.1)  # Your work goes here. An exception fails the attempt.
                    await task.submit("It answers on port 8080.")
                    print(f"Submitted {task.id}: {task.title}")
            except crewbus.Error as error:
                if error.code != "nothing_ready":
                    raise
                return


asyncio.run(main())
