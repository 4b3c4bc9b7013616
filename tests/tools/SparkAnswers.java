import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.SparkThrowable;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.classic.SparkSession;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.arrow.ArrowConverters$;
import org.apache.spark.sql.types.StructType;
import scala.collection.Iterator;
import scala.jdk.javaapi.CollectionConverters;

/**
 * Answers each line of input, {"statements": [...], "conf": {...}}, with a line that has the last statement's schema
 * and rows, or its error. PySpark takes ten times as long to do that for a small query. spark.py runs this.
 */
public class SparkAnswers {
    private static final ArrowConverters$ ARROW = ArrowConverters$.MODULE$;

    private final ObjectMapper json = new ObjectMapper();
    private final SparkSession root = SparkSession.builder().getOrCreate();
    /** By their settings. Only requests that change nothing share one. */
    private final Map<JsonNode, SparkSession> sessions = new HashMap<>();

    public static void main(String[] arguments) throws Exception {
        PrintStream output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        SparkAnswers spark = new SparkAnswers();
        spark.root.sparkContext().setLogLevel("OFF");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            output.println(spark.answer(spark.json.readTree(line)));
        }
        System.exit(0);
    }

    private SparkSession newSession(JsonNode conf) {
        SparkSession session = root.newSession();
        conf.fieldNames().forEachRemaining(name -> session.conf().set(name, conf.get(name).asText()));
        return session;
    }

    private ObjectNode answer(JsonNode request) {
        ObjectNode reply = json.createObjectNode();
        JsonNode statements = request.get("statements"), conf = request.get("conf");
        try {
            boolean isQuery = statements.size() == 1 && statements.get(0).asText().matches("(?is)(SELECT|WITH)\\b.*");
            SparkSession session = isQuery ? sessions.computeIfAbsent(conf, this::newSession) : newSession(conf);
            SparkSession.setActiveSession(session);
            QueryExecution query = null;
            for (JsonNode statement : statements) {
                query = session.sql(statement.asText()).queryExecution();
            }
            StructType schema = query.analyzed().schema();
            reply.put("schema", schema.json());
            Iterator<InternalRow> rows = rows(query);
            var batches = ARROW.toBatchWithSchemaIterator(rows, schema, 0, -1, "UTC", false, false);
            reply.put("arrow", batches.hasNext() ? batches.next() : new byte[0]);
            batches.close();
        } catch (Exception | AssertionError | StackOverflowError | OutOfMemoryError error) {
            reply.put("message", String.valueOf(error)).put("error", errorClass(error));
        }
        return reply;
    }

    /** The optimiser itself computes a projection of inline rows, which then needs no job. */
    private static Iterator<InternalRow> rows(QueryExecution query) {
        if (query.optimizedPlan() instanceof LocalRelation computed) {
            return computed.data().iterator();
        }
        return CollectionConverters.asScala(Arrays.asList(query.executedPlan().executeCollect()).iterator());
    }

    private static String errorClass(Throwable error) {
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            if (cause instanceof SparkThrowable known && known.getCondition() != null) {
                return known.getCondition().startsWith("_") ? "" : known.getCondition().split("\\.")[0];
            }
        }
        return "";
    }
}
