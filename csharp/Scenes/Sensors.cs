using System;
using System.Linq;
using Probes;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;
using UnityEngine.SceneManagement;

/// <summary>
/// Episodes of three steps. The agent sees the parameter "p", its step, and one picture, raw and as a PNG, alone and stacked.
/// With --fault throw, pause, quit or reload it has no pictures, and its third step does that in place of ending.
/// </summary>
sealed class Sensors : Game
{
    public override void Build(Vector3 place) => AddAgent<Watcher>("Sensors", place, observations: 2, period: 1, agent =>
    {
        if (Argument("--fault") == null)
        {
            agent.gameObject.AddComponent<Pictures>();
        }
    });
}

sealed class Watcher : Agent
{
    int m_Steps;

    public override void OnEpisodeBegin()
    {
        m_Steps = 0;
        Events.Add("begin");
    }

    public override void CollectObservations(VectorSensor sensor) =>
        sensor.AddObservation(new Vector2(Academy.Instance.EnvironmentParameters.GetWithDefault("p", -1f), m_Steps));

    public override void OnActionReceived(ActionBuffers actions)
    {
        AddReward(1f);
        Academy.Instance.StatsRecorder.Add("steps", ++m_Steps);
        if (m_Steps < 3)
        {
            return;
        }
        switch (Game.Argument("--fault"))
        {
            case "throw": throw new NullReferenceException("The scene's own bug.");
            case "pause": Time.timeScale = 0f; break;
            case "quit": Application.Quit(); break;
            case "reload": SceneManager.LoadScene(0); break;
            default: EndEpisode(); break;
        }
    }
}

sealed class Pictures : SensorComponent
{
    public override ISensor[] CreateSensors() => new ISensor[]
    {
        new Picture(SensorCompressionType.None), new StackingSensor(new Picture(SensorCompressionType.None), 2),
        new Picture(SensorCompressionType.PNG), new StackingSensor(new Picture(SensorCompressionType.PNG), 2),
    };
}

/// <summary>3 x 4 x 5 values, each (40 c + 10 y + 3 x) / 255.</summary>
sealed class Picture : ISensor
{
    const int k_Height = 4, k_Width = 5;

    readonly SensorCompressionType m_Compression;

    public Picture(SensorCompressionType compression) => m_Compression = compression;

    public string GetName() => m_Compression == SensorCompressionType.PNG ? "png" : "raw";

    public ObservationSpec GetObservationSpec() => ObservationSpec.Visual(3, k_Height, k_Width);

    public CompressionSpec GetCompressionSpec() => new CompressionSpec(m_Compression);

    public int Write(ObservationWriter writer)
    {
        for (var at = 0; at < 3 * k_Height * k_Width; at++)
        {
            var (channel, y, x) = (at % 3, at / 3 / k_Width, at / 3 % k_Width);
            writer[channel, y, x] = Pixel(y, x)[channel];
        }
        return 3 * k_Height * k_Width;
    }

    public byte[] GetCompressedObservation()
    {
        var texture = new Texture2D(k_Width, k_Height, TextureFormat.RGB24, false);
        // A texture's rows run upwards.
        texture.SetPixels(Enumerable.Range(0, k_Height * k_Width).Select(at => Pixel(k_Height - 1 - at / k_Width, at % k_Width)).ToArray());
        var png = texture.EncodeToPNG();
        UnityEngine.Object.Destroy(texture);
        return png;
    }

    public void Update() { }

    public void Reset() { }

    static Color Pixel(int y, int x) => (new Color(0f, 40f, 80f) + Color.white * (10 * y + 3 * x)) / 255f;
}
