import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** A hosted cluster's limits: Confluent Cloud's on every topic, and more on some by their name. */
public class Limits implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (Long.parseLong(topic.configs().getOrDefault("segment.bytes", "52428800")) < 52428800)
            throw new PolicyViolationException("segment.bytes is under 52428800");
        if (topic.topic().startsWith("fixed") && topic.configs().containsKey("segment.ms"))
            throw new PolicyViolationException("segment.ms cannot be set");
        if (topic.topic().startsWith("full"))
            throw new PolicyViolationException("the cluster has no room for more partitions");
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
