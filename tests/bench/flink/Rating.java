import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.BulkWriter;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import org.apache.flink.util.OutputTag;

/**
 * The reference job in Apache Flink, exactly once. It prints the seconds that the job takes.
 *
 * <p>Arguments: the directories of the reference data, the input and the output, and then settings as KEY=VALUE.
 */
public final class Rating {
    @SuppressWarnings("unchecked")
    private static final TypeInformation<byte[]> BYTES = (TypeInformation<byte[]>) Types.PRIMITIVE_ARRAY(Types.BYTE);

    private static final OutputTag<byte[]> INVALID = new OutputTag<>("invalid", BYTES);
    private static final OutputTag<byte[]> DUPLICATES = new OutputTag<>("duplicates", BYTES);
    private static final int LONGEST_PREFIX = 6;
    private static final int RATE_SCALE = 6;

    // All tasks share these maps, so a lookup needs neither state nor a shuffle.
    private static final Map<String, Subscriber> SUBSCRIBERS = new HashMap<>();
    private static final Map<String, Destination> DESTINATIONS = new HashMap<>();

    private record Subscriber(String customer, String plan) {}

    private record Destination(String zone, long rate) {}

    /** What crosses the shuffle. The table's row is written already, since each further field costs time. */
    public static final class Call {
        public String imsi;
        public byte[] identity;
        public byte[] row;
        public char kind;
        public long startedAt;
        public boolean isDropped;
        public long duration;
        public long volume;
        public long charge;
    }

    private static byte[] line(String... fields) {
        return String.join(",", fields).getBytes(UTF_8);
    }

    private static byte[] reject(String reason, String record) {
        return line("{\"reason\":\"" + reason + "\"", "\"record\":\"" + record + "\"}");
    }

    private static String money(long units) {
        return BigDecimal.valueOf(units, RATE_SCALE).toPlainString();
    }

    /** Reads `2026-03-01 00:10:00`, several times as fast as a DateTimeFormatter. */
    private static long millis(String time) {
        LocalDate day = LocalDate.of(number(time, 0, 4), number(time, 5, 7), number(time, 8, 10));
        return (day.toEpochDay() * 86400 + number(time, 11, 13) * 3600 + number(time, 14, 16) * 60 + number(time, 17, 19)) * 1000;
    }

    private static int number(String text, int start, int end) {
        return Integer.parseInt(text, start, end, 10);
    }

    private static Destination destination(String called) {
        Destination found = null;
        for (int length = Math.min(LONGEST_PREFIX, called.length()); length > 0 && found == null; length--) {
            found = DESTINATIONS.get(called.substring(0, length));
        }
        return found;
    }

    private static final class Rate extends ProcessFunction<String, Call> {
        @Override
        public void processElement(String record, Context context, Collector<Call> out) {
            if (record.startsWith("switch_id,")) {
                return;
            }
            String[] fields = record.split(",", -1);
            String switchId = fields[0], recordId = fields[1], kind = fields[2], calling = fields[4], called = fields[5];
            String startedAt = fields[6];
            Call call = new Call();
            call.imsi = fields[3];
            call.kind = kind.charAt(0);
            call.duration = Long.parseLong(fields[7]);
            Subscriber who = SUBSCRIBERS.get(call.imsi);
            Destination to = destination(called);
            if (call.duration < 0 || who == null || to == null && !kind.equals("DATA")) {
                String reason = call.duration < 0 ? "negative_duration" : who == null ? "unknown_subscriber" : "no_tariff";
                context.output(INVALID, reject(reason, record));
                return;
            }
            call.startedAt = millis(startedAt);
            call.volume = Long.parseLong(fields[8]) + Long.parseLong(fields[9]);
            call.charge = kind.equals("VOICE") ? to.rate * call.duration : 0;
            call.isDropped = kind.equals("VOICE") && Integer.parseInt(fields[11]) == 41;
            byte[] sender = switchId.getBytes(UTF_8);
            ByteBuffer identity = ByteBuffer.allocate(2 * Long.BYTES + sender.length);
            call.identity = identity.putLong(call.startedAt).putLong(Long.parseLong(recordId)).put(sender).array();
            call.row = switch (kind) {
                case "VOICE" -> line(switchId, recordId, who.customer, who.plan, calling, called, to.zone, startedAt, fields[7], money(call.charge));
                case "SMS" -> line(switchId, recordId, who.customer, calling, called, to.zone, startedAt);
                default -> line(switchId, recordId, who.customer, fields[10], startedAt, Long.toString(call.volume));
            };
            out.collect(call);
        }
    }

    private static final class Deduplicate extends KeyedProcessFunction<String, Call, Call> {
        private transient MapState<byte[], Boolean> seen;

        @Override
        public void open(OpenContext context) {
            MapStateDescriptor<byte[], Boolean> descriptor = new MapStateDescriptor<>("seen", BYTES, Types.BOOLEAN);
            descriptor.enableTimeToLive(StateTtlConfig.newBuilder(Duration.ofDays(15)).build());
            seen = getRuntimeContext().getMapState(descriptor);
        }

        @Override
        public void processElement(Call call, Context context, Collector<Call> out) throws Exception {
            if (seen.contains(call.identity)) {
                context.output(DUPLICATES, reject("duplicate", new String(call.row, UTF_8)));
            } else {
                seen.put(call.identity, true);
                out.collect(call);
            }
        }
    }

    /** The totals are events, dropped calls, seconds, volume and charge. */
    private static final class AddUp implements AggregateFunction<Call, long[], long[]> {
        @Override
        public long[] createAccumulator() {
            return new long[5];
        }

        @Override
        public long[] add(Call call, long[] totals) {
            return merge(totals, new long[] {1, call.isDropped ? 1 : 0, call.duration, call.volume, call.charge});
        }

        @Override
        public long[] merge(long[] totals, long[] further) {
            for (int at = 0; at < totals.length; at++) {
                totals[at] = Math.addExact(totals[at], further[at]);
            }
            return totals;
        }

        @Override
        public long[] getResult(long[] totals) {
            return totals;
        }
    }

    private static final class UsageRow extends ProcessWindowFunction<long[], byte[], String, TimeWindow> {
        @Override
        public void process(String imsi, Context context, Iterable<long[]> results, Collector<byte[]> out) {
            long[] totals = results.iterator().next();
            String start = Instant.ofEpochMilli(context.window().getStart()).toString();
            out.collect(line(start, imsi, totals[0] + "," + totals[1] + "," + totals[2] + "," + totals[3], money(totals[4])));
        }
    }

    private static final class Lines implements BulkWriter<byte[]> {
        private final OutputStream out;

        Lines(OutputStream file, String header) throws IOException {
            out = new BufferedOutputStream(file, 1 << 16);
            if (!header.isEmpty()) {
                addElement(line(header));
            }
        }

        @Override
        public void addElement(byte[] row) throws IOException {
            out.write(row);
            out.write('\n');
        }

        @Override
        public void flush() throws IOException {
            out.flush();
        }

        @Override
        public void finish() throws IOException {
            out.flush();
        }
    }

    /** The files appear when a checkpoint completes. */
    private static void write(DataStream<byte[]> rows, String directory, String header) {
        BulkWriter.Factory<byte[]> writers = file -> new Lines(file, header);
        rows.sinkTo(FileSink.forBulkFormat(new Path(directory), writers)
                .withBucketAssigner(new BasePathBucketAssigner<>())
                .withOutputFileConfig(OutputFileConfig.builder().withPartSuffix(header.isEmpty() ? ".jsonl" : ".csv").build())
                .build());
    }

    private static DataStream<byte[]> rowsOf(DataStream<Call> calls, char kind) {
        return calls.filter(call -> call.kind == kind).map(call -> call.row, BYTES);
    }

    private static Stream<String[]> readRows(String file) throws IOException {
        return Files.readAllLines(java.nio.file.Path.of(file)).stream().skip(1).map(row -> row.split(","));
    }

    public static void main(String[] arguments) throws Exception {
        String reference = arguments[0], inbox = arguments[1], out = arguments[2];
        readRows(reference + "/subscribers.csv").forEach(row -> SUBSCRIBERS.put(row[0], new Subscriber(row[2], row[3].intern())));
        readRows(reference + "/destinations.csv").forEach(row ->
                DESTINATIONS.put(row[0], new Destination(row[1], new BigDecimal(row[2]).movePointRight(RATE_SCALE).longValueExact())));
        Configuration settings = new Configuration();
        Stream.of(arguments).skip(3).map(setting -> setting.split("=", 2)).forEach(pair -> settings.setString(pair[0], pair[1]));

        StreamExecutionEnvironment flink = StreamExecutionEnvironment.createLocalEnvironment(settings);
        var files = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(inbox)).build();
        var rated = flink.fromSource(files, WatermarkStrategy.noWatermarks(), "switches").process(new Rate());
        var times = WatermarkStrategy.<Call>forBoundedOutOfOrderness(Duration.ofHours(6)).withTimestampAssigner((call, given) -> call.startedAt);
        var calls = rated.assignTimestampsAndWatermarks(times).keyBy(call -> call.imsi, Types.STRING).process(new Deduplicate());
        // The calls are partitioned by subscriber already, so a second shuffle can be saved.
        var usage = DataStreamUtils.reinterpretAsKeyedStream(calls, call -> call.imsi, Types.STRING)
                .window(TumblingEventTimeWindows.of(Duration.ofDays(1)))
                .aggregate(new AddUp(), new UsageRow());
        write(rowsOf(calls, 'V'), out + "/voice", "switch_id,record_id,customer_id,plan,calling,called,zone,started_at,duration,charge");
        write(rowsOf(calls, 'S'), out + "/sms", "switch_id,record_id,customer_id,calling,called,zone,started_at");
        write(rowsOf(calls, 'D'), out + "/data", "switch_id,record_id,customer_id,cell_id,started_at,volume");
        write(usage, out + "/usage", "window_start,imsi,events,dropped,seconds,volume,charge");
        write(rated.getSideOutput(INVALID).union(calls.getSideOutput(DUPLICATES)), out + "/rejected", "");

        long start = System.nanoTime();
        flink.execute("rating");
        System.out.println((System.nanoTime() - start) / 1e9);
    }
}
