"""Each logger's export, generated in its form, reads with no settings."""

import pytest

from fedsense import FedsenseError
from fedsense.recordings.loggers import LOGGERS
from tests.fedsense.recordings.files import (
    EPOCH,
    assert_signal,
    channels,
    check,
    lines,
    plain,
    read,
    turning,
    write,
)
from tests.helpers import ROOT

DATE = "{date:%Y-%m-%d %H:%M:%S}"
XYZ = ["x", "y", "z"]


def actigraph(rate, order="M/d/yyyy", date="3/14/2024", epoch="00:00:00"):
    return [
        f"------------ Data File Created By ActiGraph GT3X+ ActiLife v6.13.3 date format {order} at {rate} "
        "Hz  -----",
        "Serial Number: XXX0",
        "Start Time 09:00:00",
        f"Start Date {date}",
        f"Epoch Period (hh:mm:ss) {epoch}",
        "Download Time 10:00:00",
        f"Download Date {date}",
        "Current Memory Address: 0",
        "Current Battery Voltage: 4.07     Mode = 12",
        "-" * 50,
    ]


def empatica(rate, rows, width=1, start=EPOCH):
    return [", ".join([f"{start}.000000"] * width), ", ".join([f"{rate}.000000"] * width), *rows]


def movella(tag, start=200_000_000):
    return [
        "sep=,",
        f"DeviceTag:,{tag}",
        "OutputRate:,60Hz",
        "StartTime: ,2024-03-14_09:00:00_000 GMT",
        "",
        "PacketCounter,SampleTimeFine,Acc_X,Acc_Y,Acc_Z,Status",
        *(
            f"{n},{(start + round(n * 1e6 / 60)) % 2**32},{xyz},0,"
            for n, xyz in enumerate(lines("{xyz}", 60))
        ),
    ]


def shimmer(unit):
    names = ("TimestampSync_Unix", "Accel_LN_X", "Accel_LN_Y", "Accel_LN_Z", "Battery")
    header = "".join(f"Shimmer_{unit}_{name}_CAL\t" for name in names)
    units = "ms\tm/(s^2)\tm/(s^2)\tm/(s^2)\tmV\t"
    return ['"sep=\t"', header, units, *lines("{ms:.3f}\t{xyz}\t3901.8\t", 51.2, separator="\t")]


def axes(form):
    return [form.format(x=axis, X=axis.upper()) for axis in XYZ]


# The files, the rate, the accelerometer's channels, and the number of all channels.
EXPORTS = {
    "sensor-logger": (
        {
            "Accelerometer.csv": ["time,seconds_elapsed,x,y,z", *lines("{ns},{t:.4f},{xyz}", 100)],
            "Gyroscope.csv": [
                "time,seconds_elapsed,x,y,z",
                *lines("{ns},{t:.4f},{xyz}", 100, 10, turning, 0.004),
            ],
            "AccelerometerUncalibrated.csv": [
                "time,seconds_elapsed,x,y,z",
                *lines("{ns},{t:.4f},{xyz}", 100, offset=0.002),
            ],
            "Location.csv": ["time,seconds_elapsed,latitude,longitude", *lines("{ns},{t},51.5,0.1", 1)],
            "Metadata.csv": [
                "version,device name,recording epoch time,platform",
                "3,Phone,1710406800000,android",
            ],
            "Annotation.csv": "",
        },
        100,
        axes("Accelerometer_{x}"),
        6,
    ),
    "phyphox": (
        {
            "Linear Acceleration.csv": [
                '"Time (s)",' + ",".join(axes('"Linear Acceleration {x} (m/s^2)"')),
                *lines("{t:.9E},{xyz}", 100),
            ],
            "Gyroscope.csv": [
                '"Time (s)",' + ",".join(axes('"Gyroscope {x} (rad/s)"')),
                *lines("{t:.9E},{xyz}", 50, 10, turning),
            ],
            "meta/device.csv": ['"property","value"', '"version","1.1.16"', '"build","1011601"'],
            "meta/time.csv": [
                '"event","experiment time","system time"',
                '"START",0.0E0,1.7104068E9',
                '"PAUSE",1.0E1,1.71040681E9',
            ],
        },
        100,
        axes("Linear Acceleration {x} (m/s^2)"),
        6,
    ),
    "physics-toolbox": (
        {
            "sensor.csv": [
                "",
                "time;gFx;gFy;gFz;Latitude;Longitude;",
                *(
                    row.replace(".", ",")
                    for row in lines("{date:%H:%M:%S}:{mmm};{xyz};0;0;", 100, separator=";")
                ),
            ]
        },
        100,
        axes("gF{x}"),
        3,
    ),
    "androsensor": (
        {
            "record.csv": [
                "sep=;",
                ";".join(
                    [
                        *axes("ACCELEROMETER {X} (m/s²)"),
                        "LOCATION Latitude : ",
                        "Satellites in range",
                        "Level (%)",
                        "Time since start in ms ",
                        "YYYY-MO-DD HH-MI-SS_SSS",
                    ]
                ),
                *lines("{xyz};51.5;3 / 19;80;{us};" + DATE + ":{mmm}", separator=";"),
            ]
        },
        50,
        axes("ACCELEROMETER {X} (m/s²)"),
        3,
    ),
    "sensorlog": (
        {
            "log.csv": [
                ",".join(
                    [
                        "loggingTime(txt)",
                        "loggingSample(N)",
                        "identifierForVendor(txt)",
                        "locationLatitude(WGS84)",
                        "accelerometerTimestamp_sinceReboot(s)",
                        *axes("accelerometerAcceleration{X}(G)"),
                        "batteryLevel(Z)",
                        "activity(txt)",
                    ]
                ),
                *lines(DATE + ".{mmm} +0100,{n},A-B,51.5,{t:.6f},{xyz},0.8,stationary"),
            ]
        },
        50,
        axes("accelerometerAcceleration{X}(G)"),
        3,
    ),
    "actigraph": (
        {"raw.csv": [*actigraph(80), ",".join(axes("Accelerometer {X}")), *lines("{xyz}", 80)]},
        80,
        axes("Accelerometer {X}"),
        3,
    ),
    "geneactiv": (
        {
            "raw.csv": [
                "Device Type,GENEActiv",
                "Calibration Date,2020-01-01 00:00:00:000",
                "",
                "Measurement Frequency,50.0 Hz",
                *["Sensor type,MEMS accelerometer", "Range,-8 to 8", "Resolution,0.0039", ""] * 24,
                *lines(DATE + ":{mmm},{xyz},120,0,24.5"),
            ]
        },
        50,
        XYZ,
        3,
    ),
    "axivity": ({"1234.csv": lines(DATE + ".{mmm},{xyz}", 100)}, 100, XYZ, 3),
    "metawear": (
        {
            f"set_MetaWear_2024-03-14T09.00.00.000_C427_{sensor}_{rate}.000Hz_1.4.4.csv": [
                "epoc (ms),timestamp (+0100),elapsed (s)," + ",".join(axes(f"{{x}}-axis ({unit})")),
                *lines("{ms:.0f},{date:%Y-%m-%dT%H.%M.%S}.{mmm},{t:.3f},{xyz}", rate, 10, *signal),
            ]
            for sensor, unit, rate, signal in (
                ("Accelerometer", "g", 50, ()),
                ("Gyroscope", "deg/s", 25, (turning,)),
            )
        },
        50,
        axes("Accelerometer_{x}-axis (g)"),
        6,
    ),
    "shimmer": ({"Session1_Calibrated_SD.csv": shimmer("89C7")}, 51.2, axes("Accel_LN_{X}_CAL"), 3),
    "movella-dot": (
        {
            "thigh_20240314_090000.csv": movella("thigh", 2**32 - 10**6),
            "shin_20240314_090001.csv": movella("shin", 2**32 - 10**6),
        },
        60,
        axes("thigh_Acc_{X}"),
        6,
    ),
    "empatica-e4": (
        {
            "ACC.csv": empatica(32, lines("{xyz}", 32), 3),
            "BVP.csv": empatica(64, lines("{t:.2f}", 64)),
            "EDA.csv": empatica(4, lines("0.{n}", 4)),
            "HR.csv": empatica(1, ["70.00"] * 5, start=EPOCH + 10),
            "IBI.csv": [f"{EPOCH}.000000, IBI", "1.5,0.8", "2.3,0.8"],
            "tags.csv": [f"{EPOCH + 3}.25"],
            "info.txt": "The first row of each file is its start, as a unix timestamp. ACC is in 1/64 g.",
        },
        32,
        axes("ACC_{x}"),
        5,
    ),
    "polar-sensor-logger": (
        {
            "Polar_H10_1A2B_20240314_090000_ACC.txt": [
                "Phone timestamp;sensor timestamp [ns];X [mg];Y [mg];Z [mg]",
                *lines("{date:%Y-%m-%dT%H:%M:%S}.{mmm};5996160{us:08}000;{xyz}", separator=";"),
            ],
            "Polar_H10_1A2B_20240314_090002_HR.txt": [
                "Phone timestamp;HR [bpm]",
                *lines("{date:%Y-%m-%dT%H:%M:%S}.000;70", 1),
            ],
        },
        50,
        axes("{X} [mg]"),
        3,
    ),
    "witmotion": (
        {
            "data.txt": [
                "\t".join(
                    [
                        "time",
                        "DeviceName",
                        *axes("Acc{X}(g)"),
                        *axes("As{X}(°/s)"),
                        "Version()",
                        "Battery level(%)",
                    ]
                ),
                *(
                    row.replace(":020", ":20")
                    for row in lines(
                        "2024-3-14 9:0:{date.second}:{mmm}\tWT901(aa:f1)\t{xyz}\t{xyz}\t1.2.3\t80",
                        separator="\t",
                    )
                ),
            ]
        },
        50,
        axes("Acc{X}(g)"),
        6,
    ),
    "opensignals": (
        {
            "a.txt": [
                "# OpenSignals Text File Format. Version 1",
                '# {"00:01": {"column": ["nSeq", "I1", "A1", "A2", "A3"], "time": "9:0:0.0", '
                '"date": "2024-3-14", "sampling rate": 100}}',
                "# EndOfHeader",
                *(f"{n % 16}\t0\t{xyz}\t" for n, xyz in enumerate(lines("{xyz}", 100, separator="\t"))),
            ]
        },
        100,
        ["A1", "A2", "A3"],
        3,
    ),
    "edge-impulse": (
        {
            "wave.01.csv": [
                "timestamp,accX,accY,accZ",
                *(f"{16 * n},{xyz}" for n, xyz in enumerate(lines("{xyz}", 62.5))),
            ]
        },
        62.5,
        axes("acc{X}"),
        3,
    ),
}


def test_every_logger_is_tested_and_documented():
    page = (ROOT / "docs/recordings.md").read_text()
    assert list(EXPORTS) == [logger.name for logger in LOGGERS]
    assert [name for name in EXPORTS if f"| `{name}` |" not in page] == []


@pytest.mark.parametrize("folder", ["", "wearer/"])
@pytest.mark.parametrize("logger", EXPORTS)
def test_an_export_reads_as_it_comes(logger, folder):
    files, rate, accelerometer, count = EXPORTS[logger]
    for name, content in files.items():
        write(folder + name, content)
    frame, told = read()
    assert (frame.attrs["sample_rate"], len(channels(frame))) == (rate, count)
    assert not told or "'BVP_value' only ever rises" in told
    assert abs(len(frame) - 10 * rate) <= 1 and frame["recording"].nunique() == 1
    assert_signal(frame, accelerometer, tolerance=3e-3)
    assert frame["label"].isna().all() and f"logger {logger};" in check()


def test_each_file_is_read_at_its_stated_rate_and_start():
    write("a/slow.csv", [*actigraph(30), *lines("{xyz}", 30)])
    write("a/fast.csv", [*actigraph(40, "dd/MM/yyyy", "01/02/2024"), *lines("{xyz}", 40)])
    frame, _ = read(sample_rate=30)
    starts = frame.groupby("recording")["time"].agg(["size", "min"])
    assert starts.to_numpy().tolist() == [[300, EPOCH - 42 * 86_400], [300, EPOCH]]
    assert_signal(frame[:300], XYZ, tolerance=0.01)


def test_a_stated_date_order_serves_the_time_column():
    rows = lines("01/02/2024 {date:%H:%M:%S}.{mmm},{xyz}")
    write("a.csv", [*actigraph(50, "M/d/yyyy", "1/2/2024"), "Timestamp,x,y,z", *rows])
    assert read()[0]["time"][0] == EPOCH - 72 * 86_400


@pytest.mark.parametrize("logger", ["actigraph", "geneactiv", "movella-dot", "empatica-e4"])
def test_a_preamble_that_went_through_a_spreadsheet(logger):
    name, rows = next(iter(EXPORTS[logger][0].items()))
    quoted = [";".join(f'"{cell.strip()}"' for cell in row.split(",")) for row in rows if row != "sep=,"]
    write(name, "\r\n".join(["sep=;", quoted[0], ";;", *quoted[1:]]))
    frame, told = read()
    assert (frame.attrs["sample_rate"], told) == (EXPORTS[logger][1], "")
    assert_signal(frame, channels(frame), tolerance=3e-3)


def test_counts_for_each_epoch_are_no_signal():
    write("a.csv", [*actigraph(30, epoch="00:01:00"), "Axis1,Axis2,Axis3", *["12,3,40"] * 60])
    with pytest.raises(FedsenseError, match="Export the raw data"):
        read()


def test_two_units_of_one_kind_have_the_same_channels():
    write("ann/a.csv", shimmer("89C7"))
    write("bob/a.csv", shimmer("1B20"))
    assert len(channels(read()[0])) == 3
    assert channels(read("data/ann", channels="Shimmer_89C7_Battery_CAL")[0]) == ["Shimmer_89C7_Battery_CAL"]


def test_the_logger_can_be_chosen_or_turned_off():
    write("a.csv", empatica(32, lines("{xyz}", 32), 3))
    assert len(read(logger="Empatica E4")[0]) == 320
    with pytest.raises(FedsenseError, match="no time column"):
        read(logger="none")
    assert_signal(read(logger="none", skip_rows=2, sample_rate=32)[0], ["column1", "column2", "column3"])
    with pytest.raises(FedsenseError, match="Did you mean 'geneactiv'"):
        read(logger="geneactive")


def test_skip_rows_serves_a_preamble_that_looks_like_a_table():
    write("a.csv", ["gain,offset,x,y", *["1.0,0.02,3,4"] * 60, *plain()])
    assert_signal(read(skip_rows=61)[0], XYZ)
