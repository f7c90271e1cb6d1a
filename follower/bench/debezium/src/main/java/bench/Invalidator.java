package bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import redis.clients.jedis.Connection;
import redis.clients.jedis.commands.ProtocolCommand;

/**
 * Debezium embedded, sending a pipeline of INVALIDATEs for each batch. It does not wait until a
 * commit is visible.
 *
 * <p>System properties are Debezium's settings, over those of debezium.properties.
 */
public final class Invalidator
    implements DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> {
  private static final byte[] COMMAND = "CACHEASIDE.INVALIDATE".getBytes(UTF_8);
  private static final ProtocolCommand INVALIDATE = () -> COMMAND;

  private final Connection redis = new Connection("127.0.0.1", Integer.getInteger("redis.port"));

  public static void main(String[] args) throws Exception {
    var settings = new Properties();
    try (var file = Invalidator.class.getResourceAsStream("/debezium.properties")) {
      settings.load(file);
    }
    settings.putAll(System.getProperties());
    // Connect's own records, so that nothing is converted to JSON.
    DebeziumEngine.create(Connect.class).using(settings).notifying(new Invalidator()).build().run();
    System.exit(1);
  }

  @Override
  public void handleBatch(
      List<ChangeEvent<SourceRecord, SourceRecord>> events,
      DebeziumEngine.RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
      throws InterruptedException {
    // A row that changes its primary key comes as two records, so their keys are enough.
    for (var event : events) {
      var key = (Struct) event.value().key();
      redis.sendCommand(INVALIDATE, "item:" + key.get("id"));
    }
    for (Object reply : redis.getMany(events.size())) {
      if (reply instanceof RuntimeException error) {
        throw error;
      }
    }
    // The last offset stands for all before it.
    if (!events.isEmpty()) {
      committer.markProcessed(events.get(events.size() - 1));
    }
    committer.markBatchFinished();
  }
}
