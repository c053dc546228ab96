"""A folder laid out as the kernel's source lays out sysfs for amdgpu and kfd."""

GIB = 1 << 30


class FakeSysfs:
    def __init__(self, root):
        self.root = root
        (root / "class/kfd/kfd/proc").mkdir(parents=True)
        self.write("class/kfd/kfd/topology/nodes/0", gpu_id=0, properties="cpu_cores_count 64")

    def write(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (new := self.root / folder / ".new").write_text(f"{text}\n")
            new.rename(new.with_name(name))

    def add_card(self, number, bus, driver="amdgpu", memory=64 * GIB):
        """Its id in kfd is 100 more than its number."""
        device = f"class/drm/card{number}/device"
        self.write(
            device,
            uevent=f"DRIVER={driver}\nPCI_SLOT_NAME=0000:{bus:02x}:00.0",
            device="0x740f",
            unique_id=f"{bus:016x}",
            product_name="Instinct MI210",
            gpu_busy_percent=0,
            mem_info_vram_total=memory,
            mem_info_vram_used=GIB // 100,
        )
        self.write(f"{device}/drm/renderD{128 + number}")
        self.write(f"class/drm/card{number}-DP-1/device")
        sensors = {"power1_average": 42_000_000, "power1_cap": 300_000_000, "temp1_input": 38_000}
        self.write(f"{device}/hwmon/hwmon{number}", **sensors)
        self.add_partition(100 + number, bus, 128 + number)

    def add_partition(self, gpu_id, bus, minor, function=0):
        properties = f"location_id {bus << 8 | function}\ndomain 0\ndrm_render_minor {minor}"
        self.write(f"class/kfd/kfd/topology/nodes/{gpu_id}", gpu_id=gpu_id, properties=properties)

    def set_busy(self, number, percent):
        self.write(f"class/drm/card{number}/device", gpu_busy_percent=percent)

    def add_process(self, pid, memory_by_id):
        files = {f"vram_{gpu_id}": it for gpu_id, it in memory_by_id.items()}
        self.write(f"class/kfd/kfd/proc/{pid}", **files)
