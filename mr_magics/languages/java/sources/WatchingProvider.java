package mrmagics;

import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapred.LocalJobRunner;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider;
import org.apache.hadoop.security.Credentials;

/** First on the class path, it runs every job locally, and keeps their state in a JSON file. */
public class WatchingProvider extends ClientProtocolProvider {
  private static final long REPORT_MILLISECONDS = 200;
  private static final List<WatchedJob> JOBS = new ArrayList<>();

  @Override
  public ClientProtocol create(Configuration conf) throws IOException {
    conf.set("mapreduce.framework.name", "local");
    conf.setInt("mapreduce.job.maps", 1);
    return new LocalJobRunner(conf) {
      @Override
      public JobStatus submitJob(JobID id, String folder, Credentials credentials) throws IOException {
        WatchedJob job = new WatchedJob(this, id, folder);
        refuseNewTopFolder(job.output);
        JobStatus status = super.submitJob(id, folder, credentials);
        watch(job);
        return status;
      }
    };
  }

  @Override
  public ClientProtocol create(InetSocketAddress address, Configuration conf) throws IOException {
    return create(conf);
  }

  @Override
  public void close(ClientProtocol client) {}

  /** A tutorial's /wordcount means HDFS, not the root of this machine's disk. */
  private static void refuseNewTopFolder(String output) throws IOException {
    String top = output.replaceFirst("^file:(/[^/]+).*", "$1");
    if (output.startsWith("file:/") && !new File(top).exists()) {
      throw new IOException(top + " would be a new top-level folder on this machine's disk; use a relative"
          + " path, or keep such paths inside a folder with: %mr config default_fs=hdfs");
    }
  }

  private static synchronized void watch(WatchedJob job) {
    JOBS.add(job);
    report();
    if (JOBS.size() == 1) {
      Thread reporter = new Thread(() -> {
        while (true) {
          pause();
          report();
        }
      });
      reporter.setDaemon(true);
      reporter.start();
      Runtime.getRuntime().addShutdownHook(new Thread(WatchingProvider::reportLast));
    }
  }

  private static synchronized void reportLast() {
    report();
    if (JOBS.stream().anyMatch(WatchedJob::hasFailed)) {
      pause(); // Hadoop logs the cause only after it has told the client
    }
  }

  private static synchronized void report() {
    Path file = Paths.get(System.getProperty("mrmagics.status"));
    Path draft = Paths.get(file + ".new");
    try {
      List<Object> states = new ArrayList<>();
      for (WatchedJob job : JOBS) {
        states.add(job.state());
      }
      Files.write(draft, Json.of(states).getBytes(StandardCharsets.UTF_8));
      Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
    } catch (IOException | RuntimeException error) {
      System.err.println("Progress was not reported: " + error);
    }
  }

  private static void pause() {
    try {
      Thread.sleep(REPORT_MILLISECONDS);
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
    }
  }
}
