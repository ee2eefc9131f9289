import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Apache's own clients. They obey one command for each line of input, whose words are divided by tabs. Bytes are
 * hexadecimal, and a dash is null. Each answer ends with a line that has a dot.
 */
public class Peer {
  static final HexFormat HEX = HexFormat.of();
  static String broker;

  static Map<String, Object> settings(String... pairs) {
    Map<String, Object> all = new HashMap<>(Map.of("bootstrap.servers", broker, "reconnect.backoff.max.ms", "200"));
    for (int at = 0; at < pairs.length; at += 2) all.put(pairs[at], pairs[at + 1]);
    return all;
  }

  static KafkaProducer<byte[], byte[]> producer(String... pairs) {
    return new KafkaProducer<>(settings(pairs), new ByteArraySerializer(), new ByteArraySerializer());
  }

  static byte[] bytes(String word) {
    return word.equals("-") ? null : HEX.parseHex(word);
  }

  static String word(byte[] bytes) {
    return bytes == null ? "-" : HEX.formatHex(bytes);
  }

  /** Prints the partition, the key, the value and the headers of each committed message. */
  static void read(String topic) {
    var settings = settings("isolation.level", "read_committed", "fetch.max.wait.ms", "10");
    try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      var all = consumer.partitionsFor(topic).stream().map(it -> new TopicPartition(topic, it.partition())).toList();
      consumer.assign(all);
      consumer.seekToBeginning(all);
      var ends = consumer.endOffsets(all);
      while (all.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
        for (var message : consumer.poll(Duration.ofMillis(10))) {
          System.out.print(message.partition() + "\t" + word(message.key()) + "\t" + word(message.value()));
          message.headers().forEach(header -> System.out.print("\t" + header.key() + "=" + word(header.value())));
          System.out.println();
        }
      }
    }
  }

  static byte[] encode(Schema schema, String json) throws Exception {
    Object record = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, json));
    var out = new ByteArrayOutputStream();
    new GenericDatumWriter<>(schema).write(record, EncoderFactory.get().directBinaryEncoder(out, null));
    return out.toByteArray();
  }

  public static void main(String[] arguments) throws Exception {
    broker = arguments[0];
    Admin admin = Admin.create(settings());
    var plain = producer("linger.ms", "0");
    var current = plain;
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; System.out.println(".")) {
      String[] words = line.split("\t");
      switch (words[0]) {
        case "create" -> {
          Map<String, String> own = new HashMap<>();
          for (int at = 3; at < words.length; at += 2) own.put(words[at], words[at + 1]);
          var topic = new NewTopic(words[1], Integer.parseInt(words[2]), (short) 1).configs(own);
          admin.createTopics(List.of(topic)).all().get();
          read(words[1]);
        }
        case "delete" -> admin.deleteTopics(List.of(words[1])).all().get();
        case "grow" -> {
          admin.createPartitions(Map.of(words[1], NewPartitions.increaseTo(Integer.parseInt(words[2])))).all().get();
        }
        case "trim" -> {
          var partition = new TopicPartition(words[1], Integer.parseInt(words[2]));
          admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(Long.parseLong(words[3])))).all().get();
        }
        case "offsets" -> {
          var offsets = admin.listConsumerGroupOffsets(words[1]).partitionsToOffsetAndMetadata().get();
          offsets.forEach((partition, at) -> System.out.println(partition + " " + at.offset()));
        }
        case "send" -> {
          Integer partition = words[2].equals("-") ? null : Integer.valueOf(words[2]);
          var message = new ProducerRecord<>(words[1], partition, bytes(words[3]), bytes(words[4]));
          for (int at = 5; at < words.length; at += 2) message.headers().add(words[at], bytes(words[at + 1]));
          System.out.println(current.send(message).get().partition());
        }
        case "begin" -> {
          current = producer("transactional.id", "peer");
          current.initTransactions();
          current.beginTransaction();
        }
        case "commit", "abort" -> {
          if (words[0].equals("commit")) current.commitTransaction();
          else current.abortTransaction();
          current.close();
          current = plain;
        }
        case "ending" -> {
          var states = List.of(TransactionState.PREPARE_COMMIT, TransactionState.PREPARE_ABORT);
          var all = admin.listTransactions().all().get().stream();
          all.filter(it -> states.contains(it.state())).forEach(it -> System.out.println(it.transactionalId()));
        }
        case "read" -> read(words[1]);
        case "encode" -> System.out.println(word(encode(new Schema.Parser().parse(words[1]), words[2])));
        case "decode" -> {
          var reader = new GenericDatumReader<>(new Schema.Parser().parse(words[1]));
          reader.getData().addLogicalTypeConversion(new org.apache.avro.Conversions.DecimalConversion());
          Object record = reader.read(null, DecoderFactory.get().binaryDecoder(bytes(words[2]), null));
          System.out.println(record);
        }
        default -> throw new IllegalArgumentException(line);
      }
    }
    System.exit(0);
  }
}
